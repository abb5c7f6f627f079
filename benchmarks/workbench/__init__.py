"""WorkBench: office tasks that are judged by the state they leave."""
