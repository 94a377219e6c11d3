"""The notebook's substitute for an input layer."""

from typing import Self

from pydantic import Field, model_validator

from laminae import Activity, Config, Encoder, Touch
from laminae_plugins.cortex.codes import MAX_CODE_SIZE, Codebook, validate_distinct_codes


class RandomEncoderConfig(Config):
    """Settings of `RandomEncoder`."""

    width: int = Field(8192, ge=1, le=2**20, description="Bits in the feedforward input.")
    code_size: int = Field(40, ge=1, le=MAX_CODE_SIZE, description="Active bits for one touch.")

    @model_validator(mode="after")
    def _check_code_size(self) -> Self:
        validate_distinct_codes("code_size", self.code_size, "width", self.width)
        return self


class RandomEncoder(Encoder[RandomEncoderConfig]):
    """Gives each (location, feature) its own random code, the same on every object."""

    def setup(self) -> None:
        self._codebook = Codebook(self.code_size, self.width, self.seed)

    @property
    def width(self) -> int:
        return self.config.width

    @property
    def code_size(self) -> int:
        return self.config.code_size

    def encode_batch(self, touch: Touch, feedback: Activity) -> Activity:
        return self._codebook(touch.locations, touch.features)
