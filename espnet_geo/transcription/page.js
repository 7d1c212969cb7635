"use strict";
// Users' text reaches the page only through textContent.

const element = (id) => document.getElementById(id);
const [recordingBox, speakerBox, searchBox, doubtfulBox, followBox] =
  ["recording", "speaker", "search", "doubtful", "follow"].map(element);
const [player, list, statusLine, moreButton] = ["player", "rows", "status", "more"].map(element);
const DOUBTFUL_PERCENT = 100 * list.dataset.doubtful;
const PAGE_ROWS = 200;

const recordings = JSON.parse(element("data").textContent);
for (const recording of recordings) {
  recording.rows = recording.rows.map(([start, end, speaker, text, doubt, numbers]) => (
    { recording, start, end, speaker, text, doubt, numbers }
  ));
}

let chosen = []; // the rows that pass the filters
let drawn = 0; // how many of them are in the page
let loaded = null; // the recording in the player
let playingWord = null;
let focusedWord = null; // the one word that Tab reaches
const rowOf = new WeakMap();

const fold = (text) => text.normalize("NFD").replace(/[\u0300-\u036f\u200b]/g, "").toLowerCase();
const query = () => fold(searchBox.value).trim().replace(/\s+/g, " ");
const isUnsure = (percent) => percent >= 0 && percent < DOUBTFUL_PERCENT;
const isDoubtful = (row) => row.doubt || row.numbers.some((n, at) => at % 2 && isUnsure(n));
const shownRecording = () => recordings[recordingBox.selectedIndex];

function clock(seconds) {
  const two = (n) => String(Math.floor(n)).padStart(2, "0");
  return `${Math.floor(seconds / 3600)}:${two((seconds / 60) % 60)}:${two(seconds % 60)}`;
}

function make(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

function linkTo(recording, more = {}) {
  return `#${new URLSearchParams({ recording: recording.name, ...more })}`;
}

function drawWords(row, wanted) {
  const cell = make("div", "");
  cell.lang = row.recording.language;
  cell.dir = "auto";
  const found = wanted ? row.folded.indexOf(wanted) : -1;
  let position = 0;
  (row.text || "…").split(/(?<=[ \u200b])/).forEach((text, number) => {
    const word = make("span", "word", text.trimEnd());
    word.start = row.start + (row.numbers[2 * number] ?? 0) / 100;
    word.tabIndex = -1;
    word.classList.toggle("unsure", isUnsure(row.numbers[2 * number + 1]));
    if (found >= 0) {
      const next = position + fold(text).length;
      word.classList.toggle("found", position < found + wanted.length && next > found);
      position = next;
    }
    cell.append(word, text.endsWith(" ") ? " " : "");
  });
  if (row.doubt) cell.append(make("em", "", row.doubt));
  return cell;
}

function drawRow(row, wanted) {
  const line = make("div", row.doubt ? "row doubt" : "row");
  const who = make("div", "quiet", row.speaker);
  if (wanted) {
    const link = make("a", "", row.recording.name);
    link.href = linkTo(row.recording, { time: row.start });
    who.prepend(link, " ");
  }
  line.append(make("div", "quiet", clock(row.start)), who, drawWords(row, wanted));
  rowOf.set(line, row);
  return line;
}

function drawUpTo(count) {
  const wanted = query();
  const lines = document.createDocumentFragment();
  for (const row of chosen.slice(drawn, count)) lines.append(drawRow(row, wanted));
  list.append(lines);
  drawn = list.childElementCount;
  moreButton.hidden = drawn === chosen.length;
  if (!focusedWord?.isConnected) makeReachable(list.querySelector(".word"));
}

function listSpeakers(rows) {
  const before = speakerBox.value;
  const names = [...new Set(rows.map((row) => row.speaker))].filter(Boolean).sort();
  speakerBox.replaceChildren(new Option("All", ""), ...names.map((name) => new Option(name, name)));
  speakerBox.value = names.includes(before) ? before : "";
}

function show(speaker) {
  const wanted = query();
  const rows = wanted ? recordings.flatMap((own) => own.rows) : shownRecording()?.rows ?? [];
  listSpeakers(rows);
  if (speaker !== undefined) speakerBox.value = speaker;
  const name = speakerBox.value;
  const onlyDoubtful = doubtfulBox.checked;
  chosen = rows.filter((row) => (
    (!name || row.speaker === name)
    && (!wanted || (row.folded ??= fold(row.text)).includes(wanted))
    && (!onlyDoubtful || isDoubtful(row))
  ));
  list.replaceChildren();
  drawn = 0;
  drawUpTo(PAGE_ROWS);
  const where = wanted ? "all recordings" : shownRecording()?.name;
  statusLine.textContent = rows.length ? `${chosen.length} segments in ${where}` : "No speech was found.";
  if (!wanted && shownRecording()) load(shownRecording());
}

function load(recording) {
  if (loaded === recording) return;
  loaded = recording;
  player.src = recording.audio;
}

function makeReachable(word) {
  if (focusedWord) focusedWord.tabIndex = -1;
  focusedWord = word;
  if (word) word.tabIndex = 0;
}

function focusWord(word) {
  if (!word) return;
  makeReachable(word);
  word.focus({ preventScroll: true });
  word.scrollIntoView({ block: "nearest" });
}

function playFrom(word) {
  load(rowOf.get(word.closest(".row")).recording);
  player.currentTime = word.start;
  player.play().catch(() => {}); // the player's error event tells why
  focusWord(word);
}

// The word that is said at that time, among the chosen rows. Its row is drawn if need be.
function wordAt(recording, time) {
  const index = chosen.findLastIndex((row) => (
    row.recording === recording && row.start <= time && time <= row.end
  ));
  if (index < 0) return null;
  if (index >= drawn) drawUpTo(index + PAGE_ROWS);
  const words = [...list.children[index].querySelectorAll(".word")];
  return words.findLast((word) => word.start <= time) ?? words[0];
}

function followPlayback() {
  const word = wordAt(loaded, player.currentTime + 0.02);
  if (word === playingWord) return;
  playingWord?.classList.remove("playing");
  playingWord = word;
  word?.classList.add("playing");
  if (followBox.checked && !player.paused) word?.scrollIntoView({ block: "nearest" });
}

function neighbour(word, key) {
  const line = word.closest(".row");
  const words = [...line.querySelectorAll(".word")];
  const step = key === "ArrowRight" || key === "ArrowDown" ? 1 : -1;
  const sameRow = words[words.indexOf(word) + step];
  if (sameRow && (key === "ArrowRight" || key === "ArrowLeft")) return sameRow;
  if (step > 0 && !line.nextElementSibling) drawUpTo(drawn + PAGE_ROWS);
  const other = step > 0 ? line.nextElementSibling : line.previousElementSibling;
  return [...other?.querySelectorAll(".word") ?? []].at(key === "ArrowLeft" ? -1 : 0);
}

function openLink() {
  const asked = new URLSearchParams(location.hash.slice(1));
  const index = recordings.findIndex((own) => own.name === asked.get("recording"));
  if (index < 0) return;
  recordingBox.selectedIndex = index;
  searchBox.value = "";
  doubtfulBox.checked = false;
  show(asked.get("speaker") ?? "");
  element("controls").scrollIntoView();
  focusWord(wordAt(recordings[index], Number(asked.get("time") ?? NaN)) ?? focusedWord);
}

list.addEventListener("click", (event) => {
  if (event.target.matches(".word") && getSelection().isCollapsed) playFrom(event.target);
});
document.addEventListener("keydown", (event) => {
  const word = event.target.matches(".word") ? event.target : null;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "/" && event.target !== searchBox) searchBox.focus();
  else if (event.key === "Enter" && event.target === searchBox) focusWord(list.querySelector(".word"));
  else if (word && event.key === "Enter") playFrom(word);
  else if (word && event.key === " ") player.paused ? player.play().catch(() => {}) : player.pause();
  else if (word && event.key.startsWith("Arrow")) focusWord(neighbour(word, event.key));
  else return;
  event.preventDefault();
});
document.addEventListener("click", (event) => {
  if (event.target.hash && event.target.hash === location.hash) openLink();
});
window.addEventListener("hashchange", openLink);
recordingBox.addEventListener("change", () => {
  searchBox.value = "";
  show();
});
for (const box of [speakerBox, searchBox, doubtfulBox]) box.addEventListener("input", () => show());
moreButton.addEventListener("click", () => drawUpTo(drawn + PAGE_ROWS));
new IntersectionObserver(([seen]) => seen.isIntersecting && moreButton.click(), { rootMargin: "600px" })
  .observe(moreButton);
player.addEventListener("timeupdate", followPlayback);
player.addEventListener("play", function each() {
  followPlayback();
  if (!player.paused) requestAnimationFrame(each); // timeupdate would pass over short words
});
player.addEventListener("error", () => {
  statusLine.textContent = `Cannot play ${loaded.audio}. Move the audio together with this folder.`;
});

for (const own of recordings) recordingBox.append(new Option(`${own.name} (${clock(own.seconds)})`));
show();
openLink();
