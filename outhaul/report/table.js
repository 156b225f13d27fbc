
const ROW = 28, PAGE = 16;
// Browsers cap an element's height, so a longer table scrolls in proportion.
const LONGEST = 8e6;

function parametersOf({ jobs, steps }, job) {
  const values = JSON.parse(jobs.values[job]);
  // A job that was made at run time has its own names.
  if (!Array.isArray(values)) return Object.entries(values).map(([name, value]) => `${name}=${value}`);
  return steps[jobs.step[job]].parameters.map((name, place) => `${name}=${values[place]}`);
}

// Only the rows in view exist.
class JobTable {
  constructor(facts, showJob, onFilter) {
    const { jobs, attempts, steps } = facts;
    Object.assign(this, { facts, showJob, onFilter, order: jobs.id.map((_, job) => job) });
    const tries = new Uint32Array(jobs.id.length), last = new Int32Array(jobs.id.length).fill(-1);
    attempts.job.forEach((job, index) => {
      tries[job]++;
      last[job] = index;
    });
    this.state = (job) => (jobs.reused[job] ? "reused" : jobs.state[job]);
    this.machine = (job) => attempts.node[last[job]] || attempts.machine[last[job]] || "";
    this.columns = [
      ["Job", (job) => job, (job) => jobs.id[job]],
      ["State", this.state, badge],
      ["Attempts", (job) => tries[job], String],
      ["Time", (job) => attempts.seconds[last[job]] ?? -1, (seconds) => (seconds < 0 ? "" : duration(seconds))],
      ["Memory", (job) => attempts.memory[last[job]] ?? 0, (size) => (size ? bytes(size) : "")],
      ["Machine", this.machine, String],
      ["Reason", (job) => jobs.reason[job], firstLine],
    ];
    for (const [title, key] of this.columns) {
      const button = byId("columns").appendChild(make("button", "", title));
      button.onclick = () => this.sort(button, key);
    }
    byId("step-filter").append(...steps.map(({ name }, step) => new Option(name, step)));
    byId("state-filter").append(...[...new Set(this.order.map(this.state))].map((state) => new Option(state)));
    for (const id of ["filter", "step-filter", "state-filter"]) byId(id).oninput = () => this.filter();
    byId("table").onscroll = () => this.draw();
    this.filter();
  }

  sort(button, key) {
    const sign = button.className === "descending" ? 1 : -1, keys = this.order.map((_, job) => key(job));
    for (const other of byId("columns").children) other.className = "";
    button.className = sign > 0 ? "ascending" : "descending";
    this.order.sort((a, b) => (keys[a] === keys[b] ? a - b : keys[a] > keys[b] ? sign : -sign));
    this.filter();
  }

  only(state, text) {
    byId("filter").value = text;
    byId("state-filter").value = state;
    byId("step-filter").value = "";
    this.filter();
    byId("jobs").scrollIntoView();
  }

  filter() {
    const { jobs } = this.facts, step = byId("step-filter").value, state = byId("state-filter").value;
    const words = byId("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
    if (words.length) {
      this.texts ??= jobs.id.map((id, job) =>
        [id, ...parametersOf(this.facts, job), this.state(job), this.machine(job), jobs.reason[job]]
          .join(" ").toLowerCase());
    }
    this.shown = this.order.filter((job) =>
      (!step || jobs.step[job] === +step) && (!state || this.state(job) === state) &&
      words.every((word) => this.texts[job].includes(word)));
    const matches = new Uint8Array(jobs.id.length), all = this.shown.length === matches.length;
    for (const job of this.shown) matches[job] = 1;
    byId("matches").textContent = `${all ? "" : `${digits(this.shown.length)} of `}${digits(matches.length)}`;
    byId("table").style.height = `${Math.min(matches.length, PAGE) * ROW}px`;
    byId("table").firstChild.style.height = `${Math.min(this.shown.length * ROW, LONGEST)}px`;
    byId("table").scrollTop = 0;
    this.draw();
    this.onFilter(all ? null : matches);
  }

  draw() {
    const { scrollTop, scrollHeight, clientHeight } = byId("table");
    const share = Math.min(scrollTop / (scrollHeight - clientHeight) || 0, 1);
    const first = Math.round(share * Math.max(this.shown.length - PAGE, 0));
    byId("rows").replaceChildren(...this.shown.slice(first, first + PAGE).map((job) => {
      const cells = this.columns.map(([, key, show]) => make("span", "", show(key(job))));
      const row = Object.assign(make("div", "row", ...cells), { tabIndex: 0, onclick: () => this.showJob(job) });
      row.onkeydown = (event) => (event.key === "Enter" ? (row.click(), false) : true);
      return row;
    }));
  }
}
