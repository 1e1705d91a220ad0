"""ShuffleNet V2 at its usual width, for small images, which neither timm nor transformers has."""

import torch
from torch import Tensor, nn

from xpusim.studies.pytorch.network import Network

# Each stage's channels and blocks (Ma and others, 2018, table 5).
_STAGES = ((116, 4), (232, 8), (464, 4))
_STEM, _HEAD, _CLASSES = 24, 1024, 100


def _pointwise(channels: int, filters: int) -> list[nn.Module]:
    return [nn.Conv2d(channels, filters, 1, bias=False), nn.BatchNorm2d(filters), nn.ReLU(True)]


def _depthwise(channels: int, stride: int) -> list[nn.Module]:
    convolution = nn.Conv2d(channels, channels, 3, stride, 1, groups=channels, bias=False)
    return [convolution, nn.BatchNorm2d(channels)]


class _Block(nn.Module):
    """It halves the image where it widens it, and otherwise works on half of the channels."""

    def __init__(self, channels: int, filters: int) -> None:
        super().__init__()
        half, self.widens = filters // 2, channels != filters
        self.main = nn.Sequential(
            *_pointwise(channels if self.widens else half, half),
            *_depthwise(half, 1 + self.widens),
            *_pointwise(half, half),
        )
        beside = [*_depthwise(channels, 2), *_pointwise(channels, half)] if self.widens else []
        self.side = nn.Sequential(*beside)

    def forward(self, x: Tensor) -> Tensor:
        side, main = (x, x) if self.widens else x.chunk(2, 1)
        joined = torch.cat([self.side(side), self.main(main)], 1)
        return joined.view(len(x), 2, -1, *joined.shape[2:]).transpose(1, 2).flatten(1, 2)


def build() -> Network:
    with torch.device("meta"):
        layers: list[nn.Module] = [nn.Conv2d(3, _STEM, 3, padding=1), nn.BatchNorm2d(_STEM)]
        channels = _STEM
        for filters, blocks in _STAGES:
            layers += [_Block(filters if index else channels, filters) for index in range(blocks)]
            channels = filters
        head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(_HEAD, _CLASSES)]
        model = nn.Sequential(*layers, *_pointwise(channels, _HEAD), *head)
    return Network(model, model, channels=3)
