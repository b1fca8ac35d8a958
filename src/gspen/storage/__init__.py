"""Writing files safely, and the model file."""

from gspen.storage.atomic import check_writable, write_atomically
from gspen.storage.model_file import FORMAT_VERSION, read_model, write_model

__all__ = ["FORMAT_VERSION", "check_writable", "read_model", "write_atomically", "write_model"]
