from train.graph import Graph, Value


def statistics(g: Graph) -> Value: ...
