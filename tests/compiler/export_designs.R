# Writes r_designs.tsv: for each formula, the labels of R's model.matrix and a checksum a column.
# Run it in this folder with Rscript. The checksum is the sum of the column times sin(row number).
library(splines)
invisible(Sys.setlocale("LC_COLLATE", "C"))
d <- read.csv("../../golden/tables/data.csv", stringsAsFactors = TRUE)
formulas <- c(
  "dose*sex", "dose:sex", "0 + dose:sex", "0 + dose*sex", "dose + dose:sex", "sex:dose + dose",
  "dose:x", "0 + x + dose", "0 + x + x:dose", "0 + x + z:dose + x:sex", "dose + dose:sex:hit",
  "dose/sex/hit", "(dose + sex)/hit", "dose + sex %in% dose", "(dose + sex + x)^2",
  "(dose + sex + x)**3 - dose:sex", "(x + z)*(x + w)", "dose*sex - sex:dose", "x^2",
  "x + z + w - (z + w)", "0 + 0 + 1 + x", "x + -1", "x - 1 - 0", "-1 + dose + sex",
  "I(x > 0)", "0 + I(x > 0)", "z:I(x > 0 & !(z < 0))", "I(-x^2) + I(2^3^x) + I(x %% 2)",
  "I((x + z)/2) + I(x + z/2) + I(x*1e-3)", "I(x - mean(x))", "I(dose %in% c('ctl', 'low'))",
  "poly(x, 3)*sex", "poly(x, 2, raw = TRUE)", "poly(x, 1)", "scale(x) + scale(z, scale = FALSE)",
  "ns(x, df = 4)", "ns(x, knots = 0, intercept = TRUE)", "bs(x, 5)",
  "bs(x, knots = c(-0.5, 0.5), degree = 2)", "factor(rating)*sex", "ordered(n)",
  "relevel(factor(dose), ref = 'low')", "factor(dose, levels = c('low', 'ctl', 'high'))",
  "C(dose, contr.sum)*C(h, contr.helmert)", "C(h, contr.poly)", "ifelse(x > 0, z, 0)",
  "ifelse(x > 0, 'up', 'down')", "log(pos) + log(pos, 2) + log10(pos) + log2(pos) + log1p(pos)",
  "exp(x) + expm1(x) + sqrt(pos) + abs(x) + sin(x) + cos(x) + tan(x)",
  "asin(prop) + acos(prop) + atan(x) + sinh(x) + cosh(x) + tanh(x)"
)
rows <- vapply(formulas, function(right) {
  m <- model.matrix(as.formula(paste("y ~", right)), d)
  sums <- sprintf("%.12g", colSums(m * sin(seq_len(nrow(m)))))
  paste(right, paste(colnames(m), collapse = ";"), paste(sums, collapse = ";"), sep = "\t")
}, "")
writeLines(rows, "r_designs.tsv")
