"""What no source states outright, worked out once for every format."""
