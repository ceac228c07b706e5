const element = (id) => document.getElementById(id);
const task = JSON.parse(element("task").textContent);
const cards = task.cards;
const isAudit = Boolean(cards[0].label);
const STORE = `reap_ray ${task.key}`;
const CLASS_KEYS = [..."1234567890abcdefghijklmopqrstvwyz"]; // the other letters are commands
const MOST_UNDONE = 100;
const NONE = -1;

// The work. Labels are places in `classes`, so that a class can be renamed.

const given = cards.map((card) => task.classes.indexOf(card.label));
let work = { classes: task.classes, labels: given, seen: cards.map(() => 0), at: 0 };
let past = [];
let isKept = true;

function restore() {
  try {
    ({ work, past } = JSON.parse(localStorage.getItem(STORE)) ?? { work, past });
  } catch {
    isKept = false;
  }
  draw();
}

function keep() {
  try {
    // A browser's pages share little room, so only the last steps outlast a reload.
    localStorage.setItem(STORE, JSON.stringify({ work, past: past.slice(-10) }));
    isKept = true;
  } catch {
    isKept = false;
  }
  draw();
}

function change(changes) {
  past = [...past, work].slice(-MOST_UNDONE);
  work = { ...work, ...changes };
  keep();
}

function decide(label, classes = work.classes) {
  if (work.at === cards.length) return;
  const seen = work.seen.with(work.at, 1);
  const unseen = [seen.indexOf(0, work.at), seen.indexOf(0)].find((place) => place !== NONE);
  change({ classes, labels: work.labels.with(work.at, label), seen, at: unseen ?? cards.length });
}

function goTo(place) {
  work = { ...work, at: Math.max(0, Math.min(cards.length, place)) };
  keep();
}

function undo() {
  work = past.pop() ?? work;
  keep();
}

// Class names.

const tidy = (text) => text.normalize("NFC").replace(/\s+/g, " ").trim();

// As `reap adapt` joins them: case counts only in a code of a letter or two.
function classKey(name) {
  const bare = name.replace(/(?<=[\p{L}\d])[-_](?=[\p{L}\d])/gu, " ").replace(/(?<!\d) | (?!\d)/g, "");
  return (bare.match(/\p{L}/gu) ?? []).length > 2 ? bare.toLowerCase() : bare;
}

const placeOf = (name) => work.classes.findIndex((each) => classKey(each) === classKey(name));

function labelAs(name) {
  if (placeOf(name) !== NONE) decide(placeOf(name));
  else decide(work.classes.length, [...work.classes, name]);
}

function rename(place) {
  const name = tidy(prompt("Rename the class", work.classes[place]) ?? "");
  if (![NONE, place].includes(placeOf(name))) alert(`There is a class ${name} already.`);
  else if (name) change({ classes: work.classes.with(place, name) });
}

const guessOf = (card) => task.classes.indexOf(card?.guess);

// The download.

function csvCell(text) {
  const guarded = /^'*([\t\r]|\s*[-=+@])/.test(text) ? `'${text}` : text; // or a spreadsheet runs it
  return /[",;\r\n]/.test(guarded) ? `"${guarded.replaceAll('"', '""')}"` : guarded;
}

function download() {
  const labels = [...work.labels, ...task.others.map((each) => task.classes.indexOf(each.label))];
  const all = [...cards, ...task.others];
  const width = all.some((each) => each.group) ? 3 : 2;
  const rows = all.map((each, place) => [each.path, work.classes[labels[place]], each.group]);
  const lines = [["path", "label", "group"], ...rows.filter(([, label]) => label)].map(
    (row) => `${row.slice(0, width).map(csvCell).join(",")}\n`,
  );
  const href = URL.createObjectURL(new Blob(lines, { type: "text/csv" }));
  make("a", { href, download: task.file }).click();
}

// Drawing. Users' text goes in as text, never as HTML.

function make(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

const hueOf = (label) => (label === NONE ? "" : `oklch(0.68 0.16 ${(250 + 137.5 * label) % 360})`);
const percent = (share) => `${Math.round(100 * share)}%`;

function classRow(name, place) {
  const card = cards[work.at];
  const members = cards.filter((_, each) => work.labels[each] === place);
  const example = members.findLast((each) => each !== card);
  const guess = card?.confidence == null ? "guess" : `guess, ${percent(card.confidence)}`;
  const button = make(
    "button",
    { className: "class", ariaPressed: String(work.labels[work.at] === place), onclick: () => decide(place) },
    CLASS_KEYS[place] && make("kbd", {}, CLASS_KEYS[place].toUpperCase()),
    make("span", {}, name),
    guessOf(card) === place && make("em", {}, guess),
    make("small", {}, String(members.length)),
    example ? make("img", { src: example.pictures[0], alt: "" }) : make("i"),
  );
  button.style.setProperty("--hue", hueOf(place));
  // A classifier that is added to would keep the old name too, as another class.
  const disabled = !isAudit && place < task.classes.length;
  const pencil = { className: "rename", title: `Rename ${name}`, disabled, onclick: () => rename(place) };
  return make("li", {}, button, make("button", pencil, "✎"));
}

function drawCard(card) {
  const [label, guess] = [work.classes[work.labels[work.at]], work.classes[guessOf(card)]];
  const state = label ? `Labelled ${label}` : work.seen[work.at] ? "Left out" : "";
  const hint = guess && guess !== label && `Looks like ${guess}`;
  element("pictures").replaceChildren(...card.pictures.map((src) => make("img", { src, alt: card.name })));
  element("verdict").textContent = [state, hint].filter(Boolean).join(" · ");
  element("note").textContent = card.pictures.length > 1 ? `The left one is a ${card.note}` : card.note;
  element("path").textContent = `${work.at + 1} of ${cards.length} · ${card.name}`;
  element("path").title = card.path;
}

const thumbnails = cards.map((card, place) =>
  make("button", { tabIndex: -1, onclick: () => goTo(place) }, make("img", { src: card.pictures[0], alt: card.name, loading: "lazy" })),
);

function draw() {
  const card = cards[work.at];
  const count = (test) => work.labels.filter(test).length;
  const seen = count((_, place) => work.seen[place]);
  if (card) drawCard(card);
  element("card").hidden = !card;
  element("end").hidden = Boolean(card);
  element("unsaved").hidden = isKept;
  element("progress").value = seen;
  element("tally").textContent = isAudit
    ? `${seen} of ${cards.length} checked, ${count((label, place) => label !== given[place])} changed`
    : `${count((label) => label !== NONE)} of ${cards.length} labelled`;
  element("classes").replaceChildren(...work.classes.map(classRow));
  element("names").replaceChildren(...work.classes.map((value) => make("option", { value })));
  element("accept").hidden = guessOf(card) === NONE;
  element("undo").disabled = !past.length;
  element("download").disabled = !task.others.length && !count((label) => label !== NONE);
  for (const id of ["skip", "clear", "name"]) element(id).disabled = !card;
  thumbnails.forEach((thumbnail, place) => {
    thumbnail.style.setProperty("--hue", hueOf(work.labels[place]));
    thumbnail.classList.toggle("passed", Boolean(work.seen[place]) && work.labels[place] === NONE);
    thumbnail.ariaCurrent = String(place === work.at);
    thumbnail.title = work.classes[work.labels[place]] ?? "";
  });
  const [strip, current] = [element("strip"), thumbnails[work.at]];
  if (current) strip.scrollLeft = current.offsetLeft - strip.clientWidth / 2;
}

// Keys and buttons.

const actions = {
  accept: () => guessOf(cards[work.at]) !== NONE && decide(guessOf(cards[work.at])),
  skip: () => decide(work.labels[work.at]),
  clear: () => decide(NONE),
  back: () => goTo(work.at - 1),
  undo,
  download,
};
const commands = {
  enter: () => element(cards[work.at] ? "accept" : "download").click(),
  " ": actions.skip,
  x: actions.clear,
  delete: actions.clear,
  u: undo,
  backspace: undo,
  arrowleft: actions.back,
  arrowright: () => goTo(work.at + 1),
  n: () => element("name").focus(),
};

addEventListener("keydown", (event) => {
  const key = event.key?.toLowerCase();
  if (event.target === element("name")) {
    if (key === "escape") event.target.blur();
    return;
  }
  const isOnButton = event.target.matches("button") && ["enter", " "].includes(key);
  const place = CLASS_KEYS.indexOf(key);
  const plain = work.classes[place] ? () => decide(place) : commands[key];
  const command = event.ctrlKey || event.metaKey ? key === "z" && undo : plain;
  if (!command || isOnButton || event.altKey) return;
  event.preventDefault();
  if (!event.repeat || key.startsWith("arrow")) command(); // a held key must not label unseen images
});

// A clicked button would otherwise take the next Enter or Space.
addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());
addEventListener("storage", (event) => event.key === STORE && restore());
addEventListener("beforeunload", (event) => !isKept && past.length && event.preventDefault());
for (const [id, action] of Object.entries(actions)) element(id).onclick = action;
element("naming").onsubmit = (event) => {
  event.preventDefault();
  const name = tidy(element("name").value);
  element("name").value = "";
  element("name").blur();
  if (name) labelAs(name);
};

element("strip").append(...thumbnails);
restore();
if (!work.classes.length) element("name").focus();
