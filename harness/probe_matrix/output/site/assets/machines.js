// Which new failures the machine can explain, as in compare/processors.py and errors/devices.py.

const NEED_NO_HARDWARE = ["cpu", "meta", "lazy"];
const MACHINE = Object.fromEntries(
  Object.entries(CATALOG.machine.patterns).map(([name, text]) => [name, new RegExp(text, "i")]),
);
const NO_GPU = MACHINE.no_gpu;

function hasNarrowerCpu(from, to) {
  const [had, has] = [from, to].map((build) => build.environment.cpu_capability);
  return had && has && had !== has && to.cpu_rank <= from.cpu_rank;
}

function otherProcessor(from, to) {
  const [had, has] = [from, to].map((build) => build.environment.cpu_capability);
  return `ran on a processor with ${had}, and this one has ${has}`;
}

function isProcessorBound(cell) {
  if (cell.evidence !== "executed" || cell.status === "absent") return false;
  if (cell.status === "no-kernel" && failsInItself(cell)) return false;
  if (cell.signal) return cell.signal === "SIGILL" && runsOnProcessor(cell);
  return processorExplains(cell, firstLine(cell.message));
}

const runsOnProcessor = (cell) => NEED_NO_HARDWARE.includes(cell.device);

function processorExplains(cell, error) {
  if (!runsOnProcessor(cell)) return false;
  if (!isOfPytorch(cell.op)) return MACHINE.names_instructions.test(error);
  const about = [cell.op, cell.key, cell.dtype, error].join(" ");
  return Boolean(cell.engine || MACHINE.processor_bound.test(about));
}

const isOfPytorch = (op) =>
  !op.includes("::") || CATALOG.machine.namespaces.includes(op.split("::")[0]);

const mayHaveNeededGpu = (cell, earlier) =>
  !earlier || earlier.environment.devices.length > 0 || isOfPytorch(cell.op);

function blamesMachine(error, cell, earlier) {
  if (NO_GPU.test(error)) return mayHaveNeededGpu(cell, earlier);
  const asked = MACHINE.allocation.exec(error);
  if (asked) {
    const unit = 1024 ** " KMGTPE".indexOf(asked[2].toUpperCase() || " ");
    return asked[1] * unit < CATALOG.machine.absurd_bytes;
  }
  if (MACHINE.out_of_host_memory.test(error))
    return !["cpu", "meta"].includes(cell.device) || MACHINE.names_accelerator.test(error);
  return [MACHINE.failed, MACHINE.needs_instructions].some((it) => it.test(error));
}
