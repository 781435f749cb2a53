// Records requests as docs/contract.md says, with the plain OpenTelemetry API. Copy this file into your service.
import { createHmac, randomBytes } from "node:crypto";
import { type Attributes, type Context, ROOT_CONTEXT, trace } from "@opentelemetry/api";

const key = process.env.RAGTRACE_KEY;
if (!key) throw new Error("Set RAGTRACE_KEY.");

const tracer = trace.getTracer("ragtrace");
const token = (kind: string, value: string) =>
  createHmac("sha256", key).update(`${kind}\0${value.normalize("NFC")}`).digest("hex").slice(0, 32);
const named = (values: Attributes) =>
  Object.fromEntries(Object.entries(values).map(([name, value]) => [`ragtrace.${name}`, value]));
const holding = (chunks: Chunk[]) => ({ docs: chunks.map(({ docId }) => token("doc", docId)), count: chunks.length });

// Requests are numbered, so that the gate notices one that was lost.
const sequence = { id: randomBytes(8).toString("hex"), last: 0 };

export interface Chunk {
  docId: string;
}

export class Request {
  steps = 0;
  private lastEnded: string[] = [];

  constructor(private parent: Context) {}

  /** `work` builds the user's filter. */
  check<T>(work: () => Promise<T>): Promise<T> {
    return this.step("acl_checked", { "acl.decision": "error" }, work, () => ({ "acl.decision": "allow" }));
  }

  retrieve<T extends Chunk>(work: () => Promise<T[]>, origin = "index"): Promise<T[]> {
    return this.step("documents_retrieved", { origin, ...holding([]) }, work, holding);
  }

  answer<T>(context: Chunk[], work: () => Promise<T>): Promise<T> {
    return this.step("answer_generated", holding(context), work, () => ({}));
  }

  /** A step that throws keeps its `initial` attributes. The error is not recorded, since it may quote a document. */
  private async step<T>(stage: string, initial: Attributes, work: () => Promise<T>, describe: (result: T) => Attributes) {
    // Node's span clock is too coarse to order steps, so each names those that had ended when it began.
    const after = this.lastEnded;
    const span = tracer.startSpan(stage, { attributes: named({ stage, after, ...initial }) }, this.parent);
    this.steps += 1;
    try {
      const result = await work();
      span.setAttributes(named(describe(result)));
      return result;
    } finally {
      span.end();
      this.lastEnded = [...this.lastEnded.filter((id) => !after.includes(id)), span.spanContext().spanId];
    }
  }
}

/** `work` must await all of its steps. */
export async function record<T>(user: string, work: (request: Request) => Promise<T>): Promise<T> {
  const attributes = named({ stage: "request", schema: 1, key_id: token("key", "").slice(0, 8), user: token("user", user) });
  // A trace of its own, so that a caller's choice not to sample cannot hide it.
  const span = tracer.startSpan("request", { attributes }, ROOT_CONTEXT);
  const request = new Request(trace.setSpan(ROOT_CONTEXT, span));
  let outcome = "error";
  try {
    const result = await work(request);
    outcome = "ok";
    return result;
  } finally {
    const numbering = { "sequence.id": sequence.id, "sequence.number": ++sequence.last };
    span.setAttributes(named({ steps: request.steps, outcome, ...numbering }));
    span.end();
  }
}
