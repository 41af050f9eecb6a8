package agentapi

// TypeAudit (a list of audit.Entry, no reply) reports calls that a vendor's backend
// has completed. If they differ from another member's, the job fails.
const TypeAudit = "audit"
