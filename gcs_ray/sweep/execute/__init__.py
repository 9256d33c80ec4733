"""From the trials that are missing to their rows: scheduling, pools of workers, and the work itself."""
