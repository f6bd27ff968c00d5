# Write one public table, as its R package carries it, to data.csv in the current folder.
# Usage: Rscript export.R NAME

from <- function(package, name) {
  found <- new.env()
  data(list = name, package = package, envir = found)
  found[[name]]
}

moura2021 <- function() {
  source <- from("metadat", "dat.moura2021")
  ape::write.tree(ape::compute.brlen(source$tree), "tree.nwk")
  rows <- metafor::escalc("ZCOR", ri = ri, ni = ni, data = source$dat)
  with(rows, data.frame(yi = as.numeric(yi), vi, study = study.id, species = species.id))
}

housing <- function() {
  cells <- from("MASS", "housing")
  # Bambi has no weights for a categorical response, so it reads one row for each tenant.
  write.csv(cells[rep(seq_len(nrow(cells)), cells$Freq), ], "bambi.csv", row.names = FALSE)
  cells
}

name <- commandArgs(trailingOnly = TRUE)[1]
table <- switch(name,
  kidiq = ,
  `kidiq-scale` = from("rstanarm", "kidiq"),
  radon = from("rstanarm", "radon"),
  sleepstudy = ,
  VerbAgg = ,
  InstEval = ,
  cake = ,
  grouseticks = ,
  toenail = from("lme4", name),
  cbpp = transform(from("lme4", name), period = paste0("p", period)),
  Salamanders = ,
  Owls = from("glmmTMB", name),
  wine = from("ordinal", name),
  soup = from("ordinal", name),
  housing = housing(),
  moura2021 = moura2021(),
  MathAchieve = ,
  Orthodont = from("nlme", name),
  epilepsy = from("brms", name),
  Boston = from("MASS", name),
  assink2016 = from("metadat", "dat.assink2016"),
  stop("no table is named ", name)
)
write.csv(as.data.frame(table), "data.csv", row.names = FALSE)
