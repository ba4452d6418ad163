# Times cv.glmnet, or glmnet if there are no folds, on the files in a folder.
# Arguments: folder, family, l1_ratio, standardize, workers.
arguments <- commandArgs(trailingOnly = TRUE)
suppressMessages(library(glmnet))
read <- function(name) {
  path <- file.path(arguments[1], name)
  readBin(path, "double", file.size(path) / 8)
}
y <- read("y")
X <- if (file.exists(file.path(arguments[1], "indptr"))) {
  starts <- read("indptr")
  Matrix::sparseMatrix(
    read("indices"),
    p = starts, x = read("X"), dims = c(length(y), length(starts) - 1), index1 = FALSE
  )
} else {
  matrix(read("X"), nrow = length(y), byrow = TRUE)
}
lambda <- read("alpha")
folds <- read("folds") + 1
workers <- as.integer(arguments[5])
if (workers > 1) doParallel::registerDoParallel(workers)

fit <- if (length(folds)) {
  function(...) cv.glmnet(..., foldid = folds, parallel = workers > 1)
} else {
  glmnet
}
run <- function() {
  start <- Sys.time()
  suppressWarnings(fit(
    X, y,
    family = arguments[2], alpha = as.numeric(arguments[3]), lambda = lambda,
    standardize = as.logical(arguments[4])
  ))
  as.numeric(Sys.time() - start, units = "secs")
}
first <- run()
slow <- if (is.matrix(X)) 4 else 2
cat(if (first > slow) first else median(replicate(if (first > 0.5) 3 else 9, run())))
