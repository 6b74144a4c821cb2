// How each letter of builds.py is shown. A solid mark was executed, and a dashed one was not.
// An outlined one is a dry run: the call was made, but no kernel ran.

const NOT_PROBED = ".";
const MARKS = new Map(
  [
    ["o", "ok", "✓", "ok", "good solid", "The call ran and returned. Its values were not checked."],
    [
      "f",
      "cpu-fallback",
      "↩",
      "on CPU",
      "warn solid",
      "The call returned, but the backend ran it, or part of it, on the CPU.",
      "a fallback",
    ],
    [
      "k",
      "no-kernel",
      "✕",
      "no kernel",
      "bad solid",
      "The call was made, and the dispatcher found no kernel for this operator or for one that it calls.",
    ],
    [
      "r",
      "refused",
      "⊘",
      "refused",
      "warn solid",
      "The call reached a kernel, which rejected this key, dtype or engine.",
    ],
    ["c", "crash", "!", "crash", "fatal solid", "The call killed its process."],
    ["t", "timeout", "∞", "timeout", "fatal solid", "The call did not return in time."],
    [
      "g",
      "registered",
      "○",
      "registered",
      "info dashed",
      "The key has a kernel of its own, but there was no device to run it on.",
    ],
    [
      "d",
      "registered",
      "○^",
      "declared",
      "info dashed",
      "This release declares a kernel for the backend, which this build does not contain. Nothing was run.",
    ],
    [
      "v",
      "resolved",
      "◎",
      "resolved",
      "info dashed",
      "A composite kernel, and the key has a kernel for every operator that it calls. It was not run here.",
    ],
    [
      "K",
      "no-kernel",
      "✕*",
      "no kernel",
      "bad dashed",
      "This build's dispatcher has no kernel for the key. Nothing was run.",
      "read from the dispatcher",
    ],
    [
      "I",
      "no-kernel",
      "✕~",
      "no kernel",
      "bad dashed",
      "Inferred: on the CPU the call goes through an inner operator that this key lacks. It was not run here.",
      "inferred",
    ],
    [
      "D",
      "no-kernel",
      "✕^",
      "no kernel",
      "bad dashed",
      "This release declares no kernel for the backend, for this operator or for one that it calls. Nothing was run.",
      "by the declarations",
    ],
    [
      "u",
      "unknown",
      "?",
      "unknown",
      "neutral dashed",
      "A composite kernel is registered and was not run. It may or may not work.",
    ],
    [
      "q",
      "inconclusive",
      "¿",
      "no verdict",
      "neutral dashed",
      "No valid call could be made, so nothing is known.",
    ],
    [
      "a",
      "absent",
      "–",
      "absent",
      "neutral plain",
      "This release has no such operator, key or dtype.",
    ],
    // The small letter is about the operator's own kernel, and the capital about those that it calls.
    // They look alike, but only the small one can be compared with a release without a dry run.
    ...[..."yY"].map((letter) => [
      letter,
      "accepted",
      "▷",
      "accepted",
      "info outlined",
      "The call returned in a dry run. No kernel ran, so it may still fail on a GPU.",
      "in a dry run",
    ]),
    ...[..."xX"].map((letter) => [
      letter,
      "no-kernel",
      "✕+",
      "no kernel",
      "bad outlined",
      "In a dry run, the dispatcher found no kernel for this operator or for one that it calls.",
      "in a dry run",
    ]),
    [
      "z",
      "refused",
      "⊘+",
      "refused",
      "warn outlined",
      "In a dry run, PyTorch's CUDA code rejected this key or dtype.",
      "in a dry run",
    ],
    [
      "Q",
      "inconclusive",
      "¿+",
      "no verdict",
      "neutral dashed",
      "The call failed in a dry run, but our input, or a result that no kernel wrote, may be the cause.",
      "in a dry run",
    ],
    [
      "e",
      "tested",
      "◉^",
      "tested",
      "info dashed",
      "PyTorch's own tests list this call for the device and dtype. It was not run here.",
      "by PyTorch, not run here",
    ],
    [
      "E",
      "refused",
      "⊘^",
      "refused",
      "warn dashed",
      "PyTorch's own tests list this dtype as unsupported on the device. Nothing was run here.",
      "by PyTorch's tests",
    ],
    ["b", "not-built", "□", "not built", "neutral plain", "This build has no such backend."],
    [
      "n",
      "not-applicable",
      "∅",
      "n/a",
      "neutral plain",
      "The operator takes no tensor and no device, so no key can be chosen.",
    ],
    [NOT_PROBED, "not-probed", "·", "not probed", "neutral plain gap", "No run covered this cell."],
  ].map(([letter, status, symbol, word, look, meaning, evidence]) => [
    letter,
    {
      letter,
      status,
      symbol,
      word,
      look,
      meaning,
      spoken: evidence ? `${word}, ${evidence}` : word,
    },
  ]),
);
for (const executed of [..."orct"].map((letter) => MARKS.get(letter))) {
  const letter = executed.letter.toUpperCase();
  MARKS.set(letter, {
    ...executed,
    letter,
    symbol: `${executed.symbol}*`,
    look: executed.look.replace("solid", "dashed"),
    meaning: "The results say so, but the call was not run.",
    spoken: `${executed.word}, not executed`,
  });
}

const isFailure = (letter) => "krctKIDRCTxXzE".includes(letter);

// What its checks make of a call that ran. Its letter and its status stay as they are.
const GRADES = new Map(
  [
    [
      "right",
      "✓✓",
      "right",
      "good",
      "The result matches a reference that shares no formula with the kernel, and no check found a fault.",
    ],
    [
      "agrees",
      "✓=",
      "agrees",
      "good",
      "No check found a fault, but the reference may share one: it is mostly the same operator in a wider dtype, on dense tensors or on the CPU. On Meta, only shapes and dtypes are compared.",
    ],
    [
      "fails",
      "◐",
      "partial",
      "partial",
      "The call ran, but it raises on some inputs or in the backward pass, or its schema or fake kernel is wrong.",
    ],
    [
      "crash",
      "◐!",
      "can crash",
      "partial risky",
      "The call ran, but some inputs, or the backward pass, crash or hang the process.",
    ],
    [
      "wrong",
      "≠",
      "wrong",
      "wrong",
      "The call ran, but a result or a gradient differs from the reference, without an error.",
    ],
    [
      "unknown",
      "✓?",
      "unchecked",
      "unchecked",
      "The call ran, and was not checked for a fault that another release has. It may have it too.",
    ],
  ].map(([grade, symbol, word, tone, meaning]) => [
    grade,
    { symbol, word, look: `${tone} solid`, meaning },
  ]),
);

function gradedMark(letter, grade) {
  const [mark, graded] = [MARKS.get(letter), GRADES.get(grade)];
  if (letter !== "f" || !graded) return graded ?? mark;
  // A fallback stays in sight, and passing its checks does not make it a kernel.
  if (["right", "agrees", "unknown"].includes(grade))
    return { ...mark, symbol: mark.symbol + graded.symbol.at(-1) };
  const meaning = `${graded.meaning} The backend ran it, or part of it, on the CPU.`;
  return { ...graded, symbol: mark.symbol + graded.symbol, meaning };
}

const CHIPS = new Map(
  ["span", "a"].map((tag) => [
    tag,
    remembering((name) => {
      const [letter, grade] = [name[0], name.slice(1)];
      const { look, symbol, word } = gradedMark(letter, grade);
      const parts = [el("b", { "aria-hidden": "true" }, symbol), el("span", {}, word)];
      const data = { "data-mark": letter, "data-grade": grade || null };
      return el(tag, { class: `mark ${look}`, ...data }, parts);
    }),
  ]),
);

/** Clones a cached chip, because one keystroke can need hundreds. */
const chip = (letter, grade = "", tag = "span") => CHIPS.get(tag)(letter + grade).cloneNode(true);

/** A chip with its evidence in words, for places that have room. */
function fullChip(letter, grade) {
  const node = chip(letter, grade);
  if (!grade) node.lastChild.textContent = MARKS.get(letter).spoken;
  return node;
}

function legend(letters, grades, hasWorkaround, more) {
  const used = [...MARKS.values()].filter((mark) => letters.has(mark.letter));
  const alike = groupBy(used, (mark) => mark.symbol + mark.meaning);
  const shown = [...alike.values()].map(([first]) => first);
  const line = (sample, meaning) => [el("dt", {}, sample), el("dd", {}, meaning)];
  const markLine = (mark) => line(chip(mark.letter), mark.meaning);
  const brief = (grade, text) =>
    grades.includes(grade) &&
    el("span", {}, el("b", { "aria-hidden": "true" }, GRADES.get(grade).symbol), text);
  const workaround = chip("k");
  workaround.classList.add("workaround");
  return el(
    "details",
    { class: "legend" },
    el(
      "summary",
      {},
      el("span", {}, el("i", { class: "mark solid neutral" }), "Filled: the call was executed"),
      shown.some((mark) => mark.look.includes("outlined")) &&
        el("span", {}, el("i", { class: "mark outlined neutral" }), "Outlined: a dry run, no GPU"),
      el("span", {}, el("i", { class: "mark dashed neutral" }), "Dashed: not run, or no verdict"),
      brief("fails", "Runs, but not always"),
      brief("wrong", "Wrong result"),
      el("span", { class: "link" }, "All symbols"),
    ),
    el(
      "dl",
      {},
      shown.filter((mark) => mark.letter === "o").map(markLine),
      grades.map((grade) => line(chip("o", grade), GRADES.get(grade).meaning)),
      shown.filter((mark) => mark.letter !== "o").map(markLine),
      letters.has("f") &&
        grades.length > 0 &&
        line(chip("f", "right"), "It ran on the CPU, and the second symbol tells of its checks."),
      hasWorkaround &&
        line(
          workaround,
          "With a corner: it fails, but a quantized:: operator of the same name runs.",
        ),
    ),
    more,
  );
}
