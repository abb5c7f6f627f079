"""The model planner, the agent's turn and the models behind them."""
