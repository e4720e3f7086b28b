"""A whole new head in one file: each class scores by the distance to its mean."""

import numpy as np

from train.models.fitted import GraphHead


class NearestCentroid(GraphHead):
    layer_name = "centroids"

    def fit(self, model, split):
        features, labels = split.train.map(model.embed), split.train.labels
        centroids = np.array([features[labels == label].mean(axis=0) for label in np.unique(labels)])
        return NearestCentroid(weights={"centroids": centroids, "scale": features.std(axis=0) + 1e-9})

    def graph(self, g, features, card):
        op, centroids = g.op, self.weights["centroids"]
        apart = op.Sub(g.reshape(features, 1, centroids.shape[1]), g.constant(centroids))
        scaled = op.Div(apart, g.constant(self.weights["scale"]))
        return op.Softmax(op.Neg(op.ReduceSum(op.Mul(scaled, scaled), [2], keepdims=0)))
