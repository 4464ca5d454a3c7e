"""PyTorch, with fused optimisers and no data loader."""

from functools import partial
from itertools import pairwise

import torch
from torch import nn

from bench.rivals._trainer import Trainer


def _convolution(activation, image_shape, filters, kernel_size, pool_size):
    """The layers and their number of outputs. Pooling first gives the same result for less work."""
    height, width = ((side - kernel_size + 1) // pool_size for side in image_shape)
    layers = [
        nn.Unflatten(1, (1, *image_shape)),
        nn.Conv2d(1, filters, kernel_size).to(memory_format=torch.channels_last),
        nn.MaxPool2d(pool_size),
        activation(),
        nn.Flatten(),
    ]
    return layers, filters * height * width


class MLPRegressor(Trainer):
    def build(self, n_features, n_outputs):
        s, layers = self.settings, []
        activation = {"relu": nn.ReLU, "tanh": nn.Tanh}[s.activation]
        if s.convolution:
            layers, n_features = _convolution(activation, **s.convolution)
        for a, b in pairwise([n_features, *s.hidden_layer_sizes, n_outputs]):
            layers += [nn.Linear(a, b), activation()]
        return nn.Sequential(*layers[:-1])

    def train(self, X, targets):
        s = self.settings
        torch.manual_seed(s.random_state)
        X, targets = torch.from_numpy(X), torch.from_numpy(targets)
        self.network = self.build(X.shape[1], targets.shape[1]).to(X.dtype)
        rule = (
            torch.optim.Adam
            if s.solver == "adam"
            else partial(torch.optim.SGD, momentum=s.momentum)
        )
        optimiser = rule(self.network.parameters(), lr=s.learning_rate_init, fused=True)
        loss = (
            nn.CrossEntropyLoss(reduction="sum") if self.classify else nn.MSELoss(reduction="sum")
        )
        scale = 1 if self.classify else 0.5
        for _ in range(s.max_iter):
            for batch in torch.randperm(len(X)).split(self.batch_size):
                optimiser.zero_grad()
                (loss(self.network(X[batch]), targets[batch]) * (scale / len(batch))).backward()
                optimiser.step()

    @torch.no_grad()
    def outputs(self, X):
        return self.network(torch.from_numpy(X))


MLPClassifier = partial(MLPRegressor, classify=True)
