# Times glmnet on the series in a folder, and writes their planes there. worker.py calls it.
suppressMessages({library(glmnet); library(parallel)})
args <- commandArgs(trailingOnly = TRUE)
folder <- args[1]
tol <- as.numeric(args[2])
processes <- as.integer(args[3])
glmnet.control(fdev = 0, devmax = 1)  # Or it would end a path early.

input <- file(file.path(folder, "job"), "rb")
numbers <- function() readBin(input, "double", readBin(input, "double"))
job <- lapply(seq_len(numbers()), function(index) {
  shape <- numbers()
  cells <- numbers()
  rows <- numbers()
  starts <- numbers()
  X <- if (length(starts)) {
    sparseMatrix(i = rows, p = starts, x = cells, dims = shape, index1 = FALSE)
  } else {
    matrix(cells, shape[1])
  }
  list(X = X, y = factor(numbers()), l1 = numbers(), l2 = numbers())
})
close(input)

planes <- function(series) {
  several <- nlevels(series$y) > 2
  lambda <- series$l1 + series$l2
  wanted <- seq_along(lambda)
  if (several) {  # Its softmax diverges unless a path leads to a weak penalty.
    lambda <- c(lambda[1] * 4^(6:1), lambda)
    wanted <- wanted + 6
  }
  fit <- glmnet(series$X, series$y, family = if (several) "multinomial" else "binomial",
                alpha = as.numeric(any(series$l1 > 0)), lambda = lambda,
                standardize = FALSE, control = list(thresh = tol, maxit = 1e7))
  if (!several) return(rbind(as.matrix(fit$beta), fit$a0))
  by_class <- lapply(seq_along(fit$beta), function(k) rbind(as.matrix(fit$beta[[k]]), fit$a0[k, ]))
  do.call(rbind, by_class)[, wanted]
}

# A first call loads code, which no other tool is charged for.
invisible(planes(list(X = matrix(rnorm(200), 100), y = gl(2, 50), l1 = 0.1, l2 = 0)))
start <- Sys.time()
result <- mclapply(job, planes, mc.cores = processes)
seconds <- as.numeric(Sys.time() - start, units = "secs")
writeBin(c(seconds, unlist(result, use.names = FALSE)), file.path(folder, "planes"))
