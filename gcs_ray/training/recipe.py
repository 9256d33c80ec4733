"""The options of a training run. The defaults are those that reproduce Berk et al."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt


class Recipe(BaseModel):
    """Each field is an option of `gcs-ray train`, with its description as the help."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    latent: int = Field(default=20, gt=0, description="Size k of the latent.")
    hidden: tuple[PositiveInt, ...] = Field(
        default=(500, 500), description="Widths of the decoder's hidden layers, from the latent on."
    )
    activation: Literal["relu", "softplus", "tanh"] = Field(default="relu", description="The hidden units.")
    final: Literal["linear", "sigmoid"] = Field(
        default="sigmoid", description="The decoder's end. With linear it draws logits, not pixels."
    )
    bias: bool = Field(default=False, description="Give the decoder biases.")
    invert: bool = Field(default=False, description="Train on 1 - image.")
    regulariser: Literal["none", "authors", "paper"] = Field(
        default="none",
        description="Coherence regulariser: as in the authors' notebooks, or their equation 3.",
    )
    basis: str = Field(
        default="dct3",
        description="What the regulariser lowers coherence with: a name, or a unitary matrix's file.",
    )
    strength: float = Field(default=1e4, gt=0, description="Weight of the regulariser in a batch's loss.")
    weight_decay: float = Field(default=0.01, ge=0, description="Weight of the squared parameters in it.")
    lr: float = Field(default=1e-3, gt=0, description="Adam's learning rate.")
    beta2: float = Field(default=0.999, ge=0, lt=1, description="The decay rate of Adam's second moment.")
    batch_size: int = Field(default=64, gt=0, description="Signals in a batch; the loss is their sum.")
    epochs: int = Field(default=20, gt=0, description="Passes over the data. More continue a finished run.")
    seed: int = Field(default=0, ge=0, description="Seed of the first weights, the order and the noise.")
