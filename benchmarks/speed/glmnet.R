# Usage: Rscript glmnet.R FOLDER ALPHA REG_LAMBDA. Reads x.mtx and y.txt, writes weights.txt with
# the biases in the first row, and prints the seconds of the faster of two paths.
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
runs <- lapply(c(8, 20), function(n) {
  seconds <- system.time(model <- suppressWarnings(fit(total * 2^seq(5, 0, length.out = n))))
  list(model = model, seconds = if (length(model$lambda) == n) seconds[["elapsed"]] else Inf)
})
best <- runs[[which.min(sapply(runs, function(run) run$seconds))]]
stopifnot(is.finite(best$seconds))
weights <- do.call(cbind, coef(best$model, s = total))
write.table(as.matrix(weights), file.path(folder, "weights.txt"), row.names = FALSE, col.names = FALSE)
cat(best$seconds)
