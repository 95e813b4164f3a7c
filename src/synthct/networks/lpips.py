"""LPIPS (Zhang et al. 2018) on VGG-16. torchmetrics has its linear weights, but needs torchvision to run."""

from importlib.metadata import distribution

import torch
from torch import Tensor, nn

from synthct.networks.published import published_weights

BACKBONE = "timm/vgg16.tv_in1k"
LINEAR_WEIGHTS = "torchmetrics/functional/image/lpips_models/vgg.pth"
STAGES = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))
IMAGENET_MEAN, IMAGENET_SD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Lpips(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features, self.stage_ends = nn.Sequential(), []
        in_width = 3
        for width, count in STAGES:
            for _ in range(count):
                self.features.extend([nn.Conv2d(in_width, width, 3, padding=1), nn.ReLU()])
                in_width = width
            self.stage_ends.append(len(self.features))
            self.features.append(nn.MaxPool2d(2))
        self.linear = nn.ModuleList(nn.Conv2d(width, 1, 1, bias=False) for width, _ in STAGES)

    @classmethod
    def pretrained(cls) -> "Lpips":
        lpips = cls()
        weights = {name: value for name, value in published_weights(BACKBONE).items() if name.startswith("features")}
        path = str(distribution("torchmetrics").locate_file(LINEAR_WEIGHTS))
        linear = torch.load(path, map_location="cpu", weights_only=True)
        lpips.load_state_dict(weights | {f"linear.{i}.weight": linear[f"lin{i}.model.1.weight"] for i in range(5)})
        return lpips.requires_grad_(False)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        """The distances between two batches (batch, H, W) of grey images in [0, 1]."""
        mean, sd = first.new_tensor([IMAGENET_MEAN, IMAGENET_SD])[:, :, None, None]
        features, distance, start = (
            (torch.cat([first, second])[:, None] - mean) / sd,
            first.new_zeros(len(first)),
            0,
        )
        for end, linear in zip(self.stage_ends, self.linear, strict=True):
            features, start = self.features[start:end](features), end
            one, other = nn.functional.normalize(features.float(), dim=1, eps=1e-10).chunk(2)
            distance = distance + linear((one - other) ** 2).mean((1, 2, 3))
        return distance
