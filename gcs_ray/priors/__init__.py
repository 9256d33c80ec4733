"""`[[networks]]`: each file is the kind of that name. The torch modules behind them are in networks/."""
