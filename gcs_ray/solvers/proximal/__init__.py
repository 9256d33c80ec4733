"""The baselines `tv` and `lasso`, which need no network and share FISTA."""
