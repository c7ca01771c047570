"""The processes of a job on several devices: choosing the devices, starting the ranks, and keeping them in step."""

from detector.commands.processes.devices import Devices, start_evaluating
from detector.commands.processes.group import Processes

__all__ = ["Devices", "Processes", "start_evaluating"]
