"""Settings of the methods that learn from a table. Imports neither torch nor scikit-learn."""

from typing import Literal

from training.learning.settings import CommonSettings, age_setting, setting

COMPUTED = "mirp:"  # before a sequence, among `radiomics`
INNER_FOLDS = 5
MOST_DEVIATIONS = 5  # some radiomics features have outliers that would otherwise decide a case alone
REDUNDANT_CORRELATION = 0.9


class TableSettings(CommonSettings):
    columns: list[str] = setting(
        [], "Clinical columns", "Choose only what is known when the prediction is needed.", max_length=2000
    )
    radiomics: list[str] = setting(
        [], "Radiomics", "Imported tables, or features computed from the tumour's mask.", max_length=100
    )
    age_column: str = age_setting()
    most_features: int = setting(
        20,
        "Most radiomics features",
        "Each fold keeps at most this many, chosen on its training cases. Clinical columns are always kept.",
        advanced=True,
        ge=1,
        le=1000,
    )
    validation_share: float = setting(
        0.2,
        "Validation share",
        "The share of each fold's training cases held back to set the threshold for the target sensitivity.",
        advanced=True,
        ge=0.05,
        le=0.5,
    )


class SvmSettings(TableSettings):
    kernel: Literal["radial", "linear"] = setting(
        "radial", "Kernel", "A radial kernel can draw a curved boundary between the classes."
    )
