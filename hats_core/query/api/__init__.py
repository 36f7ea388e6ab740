"""What the public calls do with their arguments: check them, and make a plan or run one."""
