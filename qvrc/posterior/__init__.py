"""The NetCDF file and all that is computed from it."""
