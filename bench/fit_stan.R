# Fit data.csv with rstanarm or brms, and write the draws as diagnose.py reads them.
# Usage: Rscript fit_stan.R JOB_JSON

job <- jsonlite::fromJSON(commandArgs(trailingOnly = TRUE)[1])
table <- read.csv("data.csv", stringsAsFactors = TRUE)
sampling <- list(
  chains = job$chains, cores = job$cores, warmup = job$warmup, iter = job$warmup + job$draws,
  seed = job$seed, refresh = 0
)

# rstanarm's own autoscaled priors, with qvrc's LKJ(2). Its programs come compiled.
arm <- function(formula, family) {
  suppressPackageStartupMessages(library(rstanarm))
  model <- list(formula, data = table, family = family)
  if (!grepl("|", deparse1(formula), fixed = TRUE)) {
    return(do.call(stan_glm, c(model, sampling)))
  }
  do.call(stan_glmer, c(model, sampling, list(prior_covariance = decov(regularization = 2))))
}

# brms's own priors, but Normal(0, 5 unit) for its flat ones and LKJ(2). The compiled program is
# kept in the cache, as a user who refits would keep it.
brm <- function(formula, family = gaussian(), data2 = list(), unit = 1) {
  suppressPackageStartupMessages(library(brms))
  kept <- file.path(job$cache, "compiled.rds")
  if (!file.exists(kept)) {
    # conda-forge's RcppParallel looks for TBB's headers where it was built.
    Sys.setenv(TBB_INC = system.file("include", package = "RcppParallel"))
    priors <- default_prior(formula, table, family, data2 = data2)
    priors$prior[priors$class == "b" & priors$coef == ""] <- sprintf("normal(0, %g)", 5 * unit)
    priors$prior[priors$class == "cor" & priors$group == ""] <- "lkj(2)"
    compiled <- brms::brm(formula, table, family, prior = priors, data2 = data2, chains = 0)
    saveRDS(compiled, kept, compress = FALSE)
  } else {
    compiled <- readRDS(kept)
  }
  do.call(brms::brm, c(list(fit = compiled), sampling))
}

tree_correlation <- function() ape::vcv(ape::read.tree("tree.nwk"), corr = TRUE)

fit <- eval(parse(text = job$model))
draws <- as.array(fit) # draw, chain, parameter
draws <- draws[, , !dimnames(draws)[[3]] %in% c("lp__", "lprior"), drop = FALSE]
stanfit <- if (inherits(fit, "brmsfit")) fit$fit else fit$stanfit
writeBin(as.numeric(draws), file.path(job$output, "draws.bin"))
jsonlite::write_json(
  list(names = dimnames(draws)[[3]], divergences = rstan::get_num_divergent(stanfit)),
  file.path(job$output, "draws.json"),
  auto_unbox = TRUE
)
