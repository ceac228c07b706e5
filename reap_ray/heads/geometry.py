"""Lengths, class means and neighbours, for points [E, n, width]."""

import torch
from torch import Tensor
from torch.nn import functional as F


def lengths(points: Tensor) -> Tensor:
    return torch.linalg.vector_norm(points, dim=-1, keepdim=True).clamp(min=1e-12)


def unit(points: Tensor) -> Tensor:
    return points * lengths(points).reciprocal()


def centre_of(points: Tensor) -> Tensor:
    """[E, 1, width]: the mean direction."""
    return unit(points).mean(dim=1, keepdim=True)


def directions(points: Tensor, centre: Tensor) -> Tensor:
    """Unit length, less the centre, and unit length again."""
    return unit(unit(points) - centre)


def class_shares(labels: Tensor, ways: int, like: Tensor) -> Tensor:
    """[ways, n]: each point's weight in each class's mean."""
    members = F.one_hot(labels, ways).T.to(like)
    return members / members.sum(dim=1, keepdim=True)


def class_means(points: Tensor, labels: Tensor, ways: int) -> Tensor:
    return class_shares(labels, ways, points) @ points


def balancing_weights(labels: Tensor, ways: int, like: Tensor) -> Tensor:
    """[n], with a mean of 1, under which every class weighs the same."""
    return (len(labels) / ways / labels.bincount()[labels]).to(like)


def neighbour_links(products: Tensor, count: int) -> Tensor:
    """[E, n, n] inner products of unit vectors, to 1 where a column is among a row's nearest."""
    size = products.shape[1]
    others = products - 4 * torch.eye(size).to(products)
    nearest = others.topk(min(count, size - 1), dim=-1, sorted=False).indices
    return torch.zeros_like(products).scatter_(-1, nearest, 1.0)
