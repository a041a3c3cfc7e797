"""What a user can set for the 3-D ResNet, and its presets."""

from typing import Any, Literal, get_args

from pydantic import field_validator

from training.learning.settings import EpochSettings, age_setting, setting

SequenceName = Literal["T1", "T1Gd", "T2", "FLAIR"]
SEQUENCES: tuple[str, ...] = get_args(SequenceName)
CHANCE = 0.5  # of each augmentation but the crop
SCALE, SHEAR = 0.1, 0.05
FULL_STRIDE = 16
DECAY = 0.1  # of the learning rate


class Resnet3dSettings(EpochSettings):
    sequences: list[SequenceName] = setting(
        ["T1Gd"], "Sequences", "Each is one input channel. A case that lacks any of them is left out.", min_length=1
    )
    start_from: str = setting(
        "",
        "Start from",
        "A finished 3-D ResNet experiment of another cohort, whose architecture and weights this one continues from.",
    )
    age_column: str = age_setting()
    size: int = setting(
        128, "Size (voxels)", "Each brain is resized to a cube with this side.", ge=24, le=192, multiple_of=8
    )
    architecture: Literal["resnet10", "resnet18", "resnet34", "resnet50"] = setting(
        "resnet18", "Architecture", "The depth of the network.", advanced=True
    )
    filters: int = setting(
        64, "Filters", "The width of the first stage; each later one doubles it.", advanced=True, ge=4, le=64
    )
    augment: bool = setting(
        True, "Augmentation", "Train on random crops that are randomly scaled, sheared, warped and rotated."
    )
    crop_share: float = setting(
        0.75, "Crop", "A training crop's side, as a share of the size: 96 of 128 voxels.", advanced=True, ge=0.5, le=1
    )
    rotation: float = setting(
        15, "Rotation (°)", "The largest turn about the left-right axis.", advanced=True, ge=0, le=180
    )
    decay_every: int = setting(
        30, "Decay interval", "The learning rate falls tenfold after this many epochs.", advanced=True, ge=1, le=2000
    )
    learning_rate: float = setting(1e-3, "Learning rate", "Adam's step size.", advanced=True, gt=0, le=0.1)
    epochs: int = setting(100, "Epochs", "The most passes over the training cases.", ge=1, le=2000)

    @field_validator("sequences", mode="before")
    @classmethod
    def _in_channel_order(cls, names: Any) -> Any:
        if not isinstance(names, list | tuple):
            return names
        typed = {str(name).strip().lower() for name in names} - {""}
        known = [name for name in SEQUENCES if name.lower() in typed]
        return known + sorted(typed - {name.lower() for name in known})

    @field_validator("start_from", mode="before")
    @classmethod
    def _as_text(cls, value: Any) -> Any:
        return "" if value is None else str(value)

    @property
    def crop(self) -> int:
        """The side of what the network is trained on."""
        return round(self.size * self.crop_share) if self.augment else self.size

    @property
    def stride(self) -> int:
        """Voxels between the last layer's cells: MONAI's 16, or fewer where Grad-CAM would be too coarse."""
        return next((stride for least, stride in ((128, FULL_STRIDE), (64, 8), (40, 4)) if self.size >= least), 2)

    @property
    def tiny(self) -> bool:
        """So small that a 7³ first layer would span a quarter of the brain."""
        return self.stride == 2


PRESETS: dict[str, dict[str, Any]] = {
    "paper": {
        "size": 128,
        "crop_share": 0.75,
        "rotation": 15,
        "learning_rate": 1e-3,
        "decay_every": 30,
        "weight_decay": 0,
        "batch_size": 8,
        "epochs": 250,
        "min_epochs": 30,
        "patience": 30,
        "folds": 5,
        "repeats": 2,
        "class_weighting": False,
    },
    "quick": {
        "size": 32,
        "architecture": "resnet10",
        "filters": 8,
        "folds": 3,
        "epochs": 20,
        "decay_every": 15,
        "learning_rate": 3e-3,
    },
}
