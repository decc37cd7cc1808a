# Usage: Rscript glmnet.R FOLDER ALPHA REG_LAMBDA. Reads x.mtx and y.txt, writes weights.txt with
# the biases in the first row, and prints the median seconds of the faster way to call glmnet.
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
seconds <- function(lambda) median(replicate(5, system.time(fit(lambda))[["elapsed"]]))
write.table(as.matrix(do.call(cbind, coef(fit(total)))), file.path(folder, "weights.txt"),
  row.names = FALSE, col.names = FALSE
)
cat(min(seconds(total), seconds(total * 2^(4:0))))
