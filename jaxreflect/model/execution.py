"""How the decoder runs. Apart from rounding, none of this changes its result."""

import dataclasses
from typing import Any, Literal

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

BATCH = ("data", "fsdp", "expert")  # The mesh axes that split a batch.

Kernel = Literal["xla", "splash", "cudnn"]
DecodeKernel = Literal["xla", "fused", "paged"]


@dataclasses.dataclass(frozen=True)
class Execution:
    dtype: str = "float32"
    remat: bool = False
    mesh: Mesh | None = None
    attention: Kernel = "xla"
    decode_attention: DecodeKernel = "xla"

    @property
    def unrolls(self) -> bool:
        """Whether a token is decoded without any loop, which a GPU would run from the host."""
        return self.decode_attention == "fused"

    @property
    def platform(self) -> str:
        """That of the mesh's devices and not of this host, so that a CPU can compile the program of a TPU."""
        return self.mesh.devices.flat[0].platform if self.mesh else jax.default_backend()

    def constrain(self, array: jax.Array, *axes: Any) -> jax.Array:
        """Splits `array` over these mesh axes."""
        if self.mesh is None:
            return array
        return jax.lax.with_sharding_constraint(array, NamedSharding(self.mesh, PartitionSpec(*axes)))
