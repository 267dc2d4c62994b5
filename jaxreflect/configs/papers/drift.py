"""We found no batch or learning rate for DRIFT, so these are the settings of SDPO, on which it builds."""

from ml_collections import ConfigDict

from jaxreflect.configs.papers import sdpo


def get_config(method: str = "drift") -> ConfigDict:
    return sdpo.get_config(method)
