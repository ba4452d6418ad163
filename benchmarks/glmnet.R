# Times cv.glmnet on the files in a folder. Arguments: folder, family, l1_ratio, standardize, workers.
arguments <- commandArgs(trailingOnly = TRUE)
suppressMessages(library(glmnet))
read <- function(name) {
  path <- file.path(arguments[1], name)
  readBin(path, "double", file.size(path) / 8)
}
y <- read("y")
X <- matrix(read("X"), nrow = length(y), byrow = TRUE)
lambda <- read("alpha")
folds <- read("folds") + 1
workers <- as.integer(arguments[5])
if (workers > 1) doParallel::registerDoParallel(workers)

run <- function() {
  start <- Sys.time()
  suppressWarnings(cv.glmnet(
    X, y,
    family = arguments[2], alpha = as.numeric(arguments[3]), lambda = lambda, foldid = folds,
    standardize = as.logical(arguments[4]), parallel = workers > 1
  ))
  as.numeric(Sys.time() - start, units = "secs")
}
first <- run()
cat(if (first > 4) first else median(replicate(if (first > 0.5) 3 else 9, run())))
