"""Models as users would write them, and with their mistakes. Tests name them as own_models.py:NAME."""

import torch
from sklearn.ensemble import ExtraTreesClassifier, GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC
from torch import nn


class Small(nn.Module):
    def __init__(self, classes, last=lambda x: x):
        super().__init__()
        self.conv, self.last = nn.Conv1d(1, 8, 32, 2), last
        self.classify = nn.Sequential(nn.BatchNorm1d(8, momentum=None), nn.Linear(8, classes))

    def forward(self, windows):
        x = windows.view(windows.shape[0], 1, -1)
        x = (x - x.mean(2, keepdim=True)) / x.std(2, keepdim=True)
        return self.last(4 * self.classify(torch.relu(self.conv(x)).mean(2)))


def small(window, classes):
    return Small(classes)


def with_softmax(window, classes):
    return Small(classes, nn.Softmax(1))


def with_sigmoid(window, classes):
    return Small(classes, nn.Sigmoid())


class Recurrent(nn.Module):
    def __init__(self, window, classes):
        super().__init__()
        self.lstm, self.classify = nn.LSTM(30, 16, batch_first=True), nn.Linear(16, classes)

    def forward(self, windows):
        frames = windows.diff(dim=1, prepend=windows[:, :1]).abs().reshape(windows.size(0), -1, 30)
        return 20 * self.classify(self.lstm(20 * frames - 2)[0][:, -1])


def with_len(window, classes):
    return Small(classes, lambda x: x.reshape(len(x), -1))


def mixes_windows(window, classes):
    return Small(classes, lambda x: x - x.mean(0))


def with_arctangent(window, classes):
    return Small(classes, lambda x: x + torch.atan(x))


def logistic(window, classes):
    return make_pipeline(StandardScaler(), LogisticRegression())


def perceptron(window, classes):
    return make_pipeline(StandardScaler(), MLPClassifier((16,), max_iter=400))


def scaled_trees(window, classes):
    return make_pipeline(StandardScaler(), ExtraTreesClassifier(10))


def boosted(window, classes):
    return GradientBoostingClassifier(n_estimators=5)


def kernel_machine(window, classes):
    return make_pipeline(StandardScaler(), SVC(probability=True))


def raises(window, classes):
    return 1 / 0


def no_arguments():
    return Small(3)


def nothing(window, classes):
    Small(classes)


def wrong_input(window, classes):
    return nn.Linear(window + 1, classes)


def wrong_classes(window, classes):
    return Small(classes + 1)


def no_probabilities(window, classes):
    return SVC()


def no_converter(window, classes):
    return make_pipeline(FunctionTransformer(abs), LogisticRegression())
