"""How each rank's clock relates to the shared one."""
