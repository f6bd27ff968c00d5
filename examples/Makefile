# From public tables to reports: `make -C examples`, with qvrc on the PATH. `make -j` is safe.
# The tables' sources are in data/README.md.
QVRC ?= qvrc
DATA ?= data
OUT ?= build
# With --strict, chains that did not converge stop the build.
FIT ?= --strict

MODELS := lexdec mammals bcg

.PHONY: all clean
.SECONDARY:
.DELETE_ON_ERROR:

all: $(MODELS:%=$(OUT)/%.html) $(OUT)/bcg-by-latitude.csv

# Psycholinguistic: are frequent words recognised sooner? Participants and words are crossed.
$(OUT)/lexdec.qvr: $(DATA)/lexdec.csv | $(OUT)
	$(QVRC) emit "rt ~ frequency * density + (1 + frequency | id) + (1 | item)" $< \
	  --family lognormal --contrasts sum -o $@

# Comparative: how does home range scale with body mass, among related species?
# Home ranges are measured with error, so the prior keeps the residual SD away from zero.
$(OUT)/mammals.qvr: $(DATA)/mammals.csv $(DATA)/mammals.nwk | $(OUT)
	$(QVRC) emit "bf(log(homeRange) ~ log(bodyMass) + phylo(1 | species))" $< \
	  --tree $(DATA)/mammals.nwk --prior "sigma=Gamma(4, 4)" -o $@

# Meta-analytic: does the BCG vaccine protect better far from the equator?
$(OUT)/bcg.qvr: $(DATA)/bcg.csv | $(OUT)
	$(QVRC) emit "bf(yi ~ ablat + meta_V(vi))" $< -o $@

# The true log risk ratio that a new trial would have, at each latitude.
$(OUT)/bcg-by-latitude.csv: $(OUT)/bcg.nc
	$(QVRC) predict $< --at ablat=15,30,45 --type observation -o $@

$(OUT)/%.nc: $(OUT)/%.qvr $(DATA)/%.csv
	$(QVRC) fit $< --data $(DATA)/$*.csv $(FIT) -o $@

$(OUT)/%.html: $(OUT)/%.nc
	$(QVRC) report $< -o $@

$(OUT):
	mkdir -p $@

clean:
	rm -f $(foreach ending,.qvr .nc .unconverged.nc .html,$(MODELS:%=$(OUT)/%$(ending)))
	rm -f $(OUT)/bcg-by-latitude.csv
