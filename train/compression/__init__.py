"""Smaller versions of a fitted model, by pruning and by distillation."""
