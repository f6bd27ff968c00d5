"""How each kind of structure is written in QVR."""

from qvrc.compiler.markers.field import Field
from qvrc.qvr.tree import Let, Name


class MatrixField(Field):
    explanation = ("The Cholesky factor of the known covariance correlates the levels.",)

    def lets(self, latent: Name, name: str) -> list[Let]:
        return [self.per_level(name, self.product("cholesky", latent))]
