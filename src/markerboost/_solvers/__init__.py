"""The maths. Arrays only: nothing here knows of AnnData, pandas or how a matrix is stored."""
