"""Video files, cameras and streams, through PyAV. It is an extra, so only `names` may be imported without it."""
