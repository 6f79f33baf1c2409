"""Fused SGD whose learning rate and momentum are tensors that stay in place, with LARS as an option."""

import torch
from torch import Tensor, nn


class Sgd:
    def __init__(self, network: nn.Module, momentum: float, weight_decay: float, nesterov: bool) -> None:
        self.parameters: list[Tensor] = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self.lr = torch.zeros((), device=self.parameters[0].device)
        self.momenta = [torch.zeros_like(parameter) for parameter in self.parameters]
        self._sgd = torch.optim.SGD(
            self.parameters,
            lr=0.0,
            momentum=momentum,
            weight_decay=weight_decay,
            nesterov=nesterov and momentum > 0,
            fused=True,
        )
        self._sgd.param_groups[0]["lr"] = self.lr
        for parameter, buffer in zip(self.parameters, self.momenta, strict=True):
            self._sgd.state[parameter]["momentum_buffer"] = buffer

    def step(self) -> None:
        self._sgd.step()
        self._sgd.zero_grad()

    def restart(self) -> None:
        torch._foreach_zero_(self.momenta)


class Lars(Sgd):
    """You et al. (2017), with the trust ratio clipped. Biases and norms get neither it nor weight decay."""

    def __init__(self, network: nn.Module, momentum: float, weight_decay: float, trust: float) -> None:
        super().__init__(network, momentum, weight_decay=0.0, nesterov=False)
        self._weight_decay, self._trust = weight_decay, trust

    @torch.no_grad()
    def step(self) -> None:
        pairs = [(p, p.grad) for p in self.parameters if p.ndim > 1 and p.grad is not None]
        weights: list[Tensor] = [weight for weight, _ in pairs]
        gradients = [gradient for _, gradient in pairs]
        weight_norms = torch.stack(torch._foreach_norm(weights))
        gradient_norms = torch.stack(torch._foreach_norm(gradients))
        local_lr = self._trust * weight_norms / (gradient_norms + self._weight_decay * weight_norms + 1e-8)
        ratios = torch.where(weight_norms * gradient_norms > 0, (local_lr / self.lr).clamp(max=1), 1)
        torch._foreach_add_(gradients, weights, alpha=self._weight_decay)
        torch._foreach_mul_(gradients, ratios.unbind())
        super().step()
