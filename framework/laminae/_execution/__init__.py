"""Job execution: on local workers, through Hydra launchers, or under other sweepers."""
