from sklearn.tree import DecisionTreeClassifier
from torch import nn


def tree(window, classes):
    return DecisionTreeClassifier(max_depth=4)


def module(window, classes):
    return nn.Sequential(nn.Linear(window, 4), nn.ReLU(), nn.Linear(4, classes))
