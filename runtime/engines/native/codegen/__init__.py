"""The small language that kernels are written in. Running a kernel's Python once writes its LLVM IR."""
