"""Write an xarray Dataset whole or not at all."""

import os
from typing import TYPE_CHECKING

from hpregret.files.writing import whole_file

if TYPE_CHECKING:
    import xarray as xr

_OVERHEAD_BYTES = 2**17


def write_netcdf(dataset: "xr.Dataset", path: str | os.PathLike[str]) -> None:
    with whole_file(path) as partial:
        # HDF5 does not survive a disk that fills under it, so see first that there is room.
        with partial.open("wb") as file:
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, dataset.nbytes + _OVERHEAD_BYTES)
        dataset.to_netcdf(partial, engine="h5netcdf")
