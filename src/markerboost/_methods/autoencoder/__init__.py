"""The boosting autoencoder: a few latent dimensions, each a short signature.

`cells` standardises a sample of the cells, `rounds` trains on its covariance, `fit` checks that on
held-out cells and boosts the encoder on all, and `stability` trains again on halves.
"""
