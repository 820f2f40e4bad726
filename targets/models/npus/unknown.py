"""An NPU of which nothing is known but its profile. It is taken to be like Neutron."""

from targets.models.npus.neutron import Neutron


class UnknownNpu(Neutron):
    @property
    def note(self) -> str:
        return (
            f"There is no compiler for {self.kind}: it is taken to run the operators that Neutron "
            "does, at the device profile's cycles."
        )
