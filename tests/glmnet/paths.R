# Writes the fixtures of test_glmnet.py. Run `Rscript paths.R` in this folder. Made with glmnet 5.0.
suppressMessages(library(glmnet))
glmnet.control(fdev = 0, epsnr = 1e-14, mxitnr = 1000)
set.seed(1)
X <- round((matrix(rnorm(450), 90) + 0.7 * rnorm(90)) %*% diag(c(1, 2, 0.5, 1, 3)), 2)
offset <- round(rnorm(90) / 2, 2)
weight <- round(runif(90, 0.2, 2), 2)
z <- drop(X %*% c(0.5, -0.3, 0.8, -0.2, 0.05)) + offset
targets <- list(
  gaussian = round(z + rnorm(90), 2), binomial = rbinom(90, 1, plogis(z)), poisson = rpois(90, exp(z))
)
write.csv(data.frame(x = X, offset, weight, targets), "rows.csv", row.names = FALSE)

paths <- NULL
for (family in names(targets)) for (l1_ratio in c(1, 0.5)) {
  fit <- glmnet(
    X, targets[[family]], family,
    weights = weight, offset = offset, alpha = l1_ratio, lambda = c(0.3, 0.1, 0.03, 0.003),
    penalty.factor = c(0, 1, 3, 0.5, 1), control = list(thresh = 1e-20),
    lower.limits = c(-Inf, -0.2, 0, 0, -1), upper.limits = c(Inf, Inf, 0.4, 1, 1)
  )
  coef <- signif(t(as.matrix(coef(fit))), 10)
  paths <- rbind(paths, data.frame(family, l1_ratio, lambda = fit$lambda, coef))
}
write.csv(paths, "paths.csv", row.names = FALSE)
