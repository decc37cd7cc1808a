"""The boosting autoencoder: a few latent dimensions, each a short signature.

`cells` standardises a sample of the cells, `rounds` trains on its covariance, `dimensions` tells
which are real, and `fit` joins these. `encoder` scores cells, and `stability` trains on halves.
"""
