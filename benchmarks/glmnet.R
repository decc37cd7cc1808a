# Usage: Rscript glmnet.R FOLDER ALPHA REG_LAMBDA. Reads x.mtx and y.txt, writes weights.txt with
# the biases in the first row, and prints the median seconds of the fastest of a few paths.
suppressMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
folder <- arguments[1]
l1 <- as.numeric(arguments[2])
total <- l1 + as.numeric(arguments[3])
x <- as(readMM(file.path(folder, "x.mtx")), "CsparseMatrix")
y <- factor(scan(file.path(folder, "y.txt"), quiet = TRUE))

fit <- function(lambda) {
  glmnet(x, y, family = "multinomial", alpha = l1 / total, lambda = lambda, standardize = FALSE)
}
# Asked for the last penalty alone, glmnet does not converge. These lead up to it.
paths <- lapply(c(8, 20), function(n) total * 2^seq(5, 0, length.out = n))
paths <- Filter(function(path) length(suppressWarnings(fit(path))$lambda) == length(path), paths)
seconds <- function(path) median(replicate(3, system.time(fit(path))[["elapsed"]]))
weights <- do.call(cbind, coef(fit(paths[[1]]), s = total))
write.table(as.matrix(weights), file.path(folder, "weights.txt"), row.names = FALSE, col.names = FALSE)
cat(min(sapply(paths, seconds)))
