from benchmarks.zoo.biases import Edit as Edit  # FORWARD
from benchmarks.zoo.biases import Plant as Plant  # FORWARD
from benchmarks.zoo.biases import insert_one_of as inside  # noqa: F401  # FORWARD
from benchmarks.zoo.biases import wrap_in as framed  # noqa: F401  # FORWARD
