"""The names that `kgen` offers: each API module's `__all__`, and the arrays and devices."""

# ruff: noqa: F403
from kgen.api.arrays import *
from kgen.api.attention import *
from kgen.api.binary import *
from kgen.api.compiled import *
from kgen.api.concat import *
from kgen.api.conv import *
from kgen.api.creation import *
from kgen.api.dropout import *
from kgen.api.indexing import *
from kgen.api.inner_product import *
from kgen.api.matmul import *
from kgen.api.norms import *
from kgen.api.optimizers import *
from kgen.api.pool import *
from kgen.api.recording import *
from kgen.api.reductions import *
from kgen.api.softmax import *
from kgen.api.tuning import *
from kgen.api.unary import *
from kgen.runtime.array import Array as Array
from kgen.runtime.device import Device as Device
from kgen.runtime.device import devices as devices
from kgen.runtime.interop import from_buffer as from_buffer
