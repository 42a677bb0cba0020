# The figures quoted in the tests and validations of bias corrections and of series.
options(digits = 12)
library(brglm2)
library(fGarch)
print(sapply(c("base", "brglm2", "fGarch"), function(p) as.character(packageVersion(p))))

show <- function(name, formula, family, data, type) {
  fit <- glm(formula, family, data, method = "brglmFit", type = type, epsilon = 1e-12, maxit = 1000)
  cat(name, type, "\n")
  print(rbind(coef(fit, "full"), sqrt(diag(vcov(fit, "full")))))
}
clotting <- data.frame(u = c(5, 10, 15, 20, 30, 40, 60, 80, 100),
                       time = c(118, 58, 42, 35, 27, 25, 21, 19, 18))
for (type in c("AS_mean", "correction")) {
  show("probit", am ~ hp + wt, binomial("probit"), mtcars, type)
  show("gamma", time ~ log(u), Gamma("log"), clotting, type)
}
separated <- data.frame(x = 1:8, z = c(0, 1, 1, 0, 1, 0, 0, 1), y = rep(0:1, each = 4))
show("separated probit", y ~ x + z, binomial("probit"), separated, "AS_mean")

data(dem2gbp)
garch <- garchFit(~ garch(1, 1), dem2gbp, trace = FALSE)
print(garch@fit$matcoef[, 1:2])
print(garch@fit$llh)
print(garchFit(~ garch(1, 1), dem2gbp, cond.dist = "QMLE", trace = FALSE)@fit$matcoef[, 1:2])
